"""From a YAML file or a mapping to checked settings."""
