"""Self-contained HTML pages about a fit, or about the fits of many groups, for a reader who knows no GPs."""

from bayesgp.cli.report.pages import of_fit, of_groups

__all__ = ["of_fit", "of_groups"]
