"""What one run leaves for later ones: cached commands (`inputs=`) and carried-over folders (`caches=`)."""
