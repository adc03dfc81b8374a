"""Results for people and CI: terminal tables, JUnit, Markdown, HTML and plots."""
