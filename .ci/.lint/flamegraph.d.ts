/** The width of a letter. flamegraph.rs writes it before the script. */
declare const CHARACTER: number;
