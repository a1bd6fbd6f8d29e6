"""Small helpers that know nothing of sessions: async calls, text, masking and file writes."""
