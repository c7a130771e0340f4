"""Tenure's wire and stored formats, shared by the client and the server."""
