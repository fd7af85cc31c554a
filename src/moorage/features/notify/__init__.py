"""Notifications for users who are not watching: the webhook, and `session.watch` for open pages."""
