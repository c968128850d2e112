// Package links tests that every relative link and anchor in the repository's
// Markdown files resolves. It does not follow links to other sites.
package links
