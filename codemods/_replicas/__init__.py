"""The rewrites behind `stored-method` and `replica-hazard`."""
