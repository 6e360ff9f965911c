"""Tables and pages to publish."""
