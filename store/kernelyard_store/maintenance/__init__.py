"""Recovery, retention, diagnostics and reports, which span all workspaces."""
