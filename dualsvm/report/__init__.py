"""Results for people and CI: summaries, JUnit, Markdown, HTML and plots."""
