"""A spec as text and as plain data: parsing, checking with line numbers, and the JSON Schema."""
