"""The store behind `DYNWF_BLOB_URL`. Only a service that has one imports `bucket`."""
