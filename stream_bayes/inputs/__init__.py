"""The input rules: from bytes to columns, and from columns to checked observations."""
