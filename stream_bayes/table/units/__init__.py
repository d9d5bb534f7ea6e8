"""Rows that belong to units, such as customers, which are independent where the rows are not."""
