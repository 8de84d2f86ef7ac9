"""gc cleans up what nobody else will: pods without a kubelet, and stuck reservations."""
