package index

// An RTREE has the bounding boxes of geometries. Its files are not supported.
var rtreeType = &Type{
	Name:             "RTREE",
	details:          "RTreeIndexDetails",
	newestVersion:    1,
	holdsAddresses:   fromVersion(1),
	needsAddressFlag: fromVersion(1),
	Translated:       true,
}
