"""Conversations to text, by a model's chat template: which characters are the template's, and which are learnt."""
