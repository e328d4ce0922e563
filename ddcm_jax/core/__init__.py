"""What every other package shares: errors, settings, the environment protocol and sampling."""
