"""What a name on the command line means: a text, a script, a model of a zoo, and the inputs that it takes."""
