"""What every layer needs: arrays, linear algebra, distances, limits and warnings."""
