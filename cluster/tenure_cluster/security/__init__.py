"""TLS, bearer tokens, and which call needs which right."""
