"""What people keep in spreadsheets: the inventory and trouble tickets."""
