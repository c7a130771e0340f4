"""How figures are shown to people and read from them, on the command line and in the dashboard."""
