"""What people read: text, tables, maps, pages and exported tests."""
