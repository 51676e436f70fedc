// Package bench holds the benchmarks behind docs/performance.md.
//
// Each runs our code and its baseline by turns, checks that they agree, and
// reports the median ratio of neighbouring turns as "x". The build tag large adds
// the sizes that take minutes and gigabytes.
package bench
