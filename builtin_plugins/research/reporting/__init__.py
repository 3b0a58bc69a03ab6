"""What is shown of a campaign: its words, its figures and its report."""
