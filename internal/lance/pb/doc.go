// Package pb holds the protobuf messages of Lance files, manifests and
// transactions, generated from proto/ by `make generate`.
//
// Field numbers follow Lance 14.0.2; names are ours. Only the fields that remap
// interprets are declared. The others travel as unknown fields, which the
// protobuf runtime keeps byte for byte.
package pb
