"""The lab: its state, the templates that draw it, and the script that shows them."""
