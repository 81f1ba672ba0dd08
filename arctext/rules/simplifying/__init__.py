"""The simplifying rules, which say which network a text is, whoever spelt it. They may improve between releases."""
