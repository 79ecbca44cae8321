"""What receivers do with their messages: inboxes, pre-aggregators and a rule."""
