package index

// An FM index finds substrings. Its files are not supported.
var fmType = &Type{
	Name:           "FM",
	details:        "FMIndexDetails",
	newestVersion:  10,
	holdsAddresses: fromVersion(0),
}
