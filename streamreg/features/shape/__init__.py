"""`--unwrap`, `--derive` and `--where`: makes events of records, before they are read."""
