"""What is kept on disk: tables, bundles, data sets and recordings."""
