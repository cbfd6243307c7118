"""`sidecar erase`: finding one person's records, and rewriting whatever holds them."""
