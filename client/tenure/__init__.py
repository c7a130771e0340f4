"""The Tenure client."""
