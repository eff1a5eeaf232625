"""What a parent and its child share: a status, mailboxes, and the records that pass through them."""
