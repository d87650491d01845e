//! Annotated code and struct layouts as text, JSON and CSV.
