"""Group means and their intervals on real tables, beside three peers."""
