"""Long strings: where two versions differ, and how such differences are kept, merged and shown."""
