package index

// A MinHash index finds texts that are nearly the same. Its files are not supported.
var minHashType = &Type{
	Name:             "MINHASH_LSH",
	details:          "MinHashLshIndexDetails",
	newestVersion:    1,
	holdsAddresses:   fromVersion(0),
	needsAddressFlag: fromVersion(1),
	Ranked:           true,
}
