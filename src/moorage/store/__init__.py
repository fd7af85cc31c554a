"""Everything that the host keeps on disk: the log, blobs and secrets."""
