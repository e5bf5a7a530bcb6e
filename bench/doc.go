// Package bench measures Satchel beside its peers, in the same run and on the same
// servers and data. Everything is in its benchmarks: run `make bench`. It is a
// module of its own, so that the peers' clients stay out of the product's.
package bench
