"""Questions put to a fitted model: what each column contributes, and how steeply."""
