"""Why a call missed: the nearest entry, and how it differs."""
