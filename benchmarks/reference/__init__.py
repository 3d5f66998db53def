"""The docs' tables and figure, made from results/reference and from the methods' own data."""
