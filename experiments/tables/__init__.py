"""The adaptive model against four peers, on real grouped tables."""
