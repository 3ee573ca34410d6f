"""`sergent demo`: a kanban board with a work-in-progress limit."""
