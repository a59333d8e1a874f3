// Stands in for the toolkit's host headers.
#pragma once
