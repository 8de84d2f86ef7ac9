"""The watcher mirrors nodes and pods into the ledger, and announces each change."""
