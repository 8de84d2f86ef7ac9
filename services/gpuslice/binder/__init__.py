"""The binder turns reservations into Bindings, and tells waiting pods why they wait."""
