"""One catalogue of scenarios that every client must pass. See docs/internals/conformance.md."""
