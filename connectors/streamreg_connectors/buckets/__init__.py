"""Objects in S3 and in stores that speak its protocol, read as files are."""
