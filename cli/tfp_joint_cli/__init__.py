"""The `tfp-joint` command."""
